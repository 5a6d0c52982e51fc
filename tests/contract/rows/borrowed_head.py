"""EAGLE3 drafts as NVIDIA publishes them: with the target's head, and its whole vocabulary."""

import json
from dataclasses import dataclass

from safetensors.torch import load_file, save_file

from tests.harness.engine import Setup
from tests.models.as_published import LAYER_IDS


@dataclass(frozen=True)
class Headless(Setup):
    variant: str = "headless"  # or "headless_from_last_state"

    def build(self, folder):
        target, draft = super().build(folder)
        config = json.loads((draft / "config.json").read_text())
        takes_layers = self.variant == "headless"
        config["draft_vocab_size"] = config["vocab_size"]
        config["eagle_config"] = {
            LAYER_IDS: [1, 2, 3] if takes_layers else [],  # 3 is the last layer's output
            "use_aux_hidden_state": takes_layers,
            "use_input_layernorm_in_first_layer": True,
            "use_last_layernorm": True,
        }
        (draft / "config.json").write_text(json.dumps(config))
        absent = ("lm_head.weight", "d2t", "t2d", *["fc.weight"] * (not takes_layers))
        weights = load_file(draft / "model.safetensors")
        kept = {name: weight.clone() for name, weight in weights.items() if name not in absent}
        save_file(kept, draft / "model.safetensors")
        return target, draft


HEADLESS = Headless(mode="NONE")
ROWS = {
    HEADLESS: "steady",
    Headless(): "",
    Headless(tp=2): "",
    Headless(variant="headless_from_last_state"): "",
}
