"""The host imports this if it has Triton. It never runs Inductor, so only one effect matters.

Dynamo takes a Triton launch into its graph only if torch knows of a device that runs Triton.
"""

import torch.utils._triton

torch.utils._triton.has_triton = torch.utils._triton.has_triton_package
