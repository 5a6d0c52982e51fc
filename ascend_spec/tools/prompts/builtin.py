"""The default prompts: 16 tasks on each of 64 subjects. They are model-written.

Baselines hold a digest of them, so they must never change.
"""

_TASKS = [
    "Explain {} to someone who has never heard of it.",
    "Write a short story in which {} matters to the plot.",
    "List five common mistakes that people make with {}, and how to avoid each.",
    "Write a Python class that keeps records about {}, with a short example.",
    "Draft an email that invites colleagues to a talk on {}.",
    "What are the arguments for and against spending public money on {}?",
    "Make a one-week plan for learning the basics of {}.",
    "Write three quiz questions about {}, with their answers.",
    "How has {} changed over the last hundred years?",
    "Write a dialogue in which a teacher and a doubtful student discuss {}.",
    "Set a word problem in arithmetic about {}, and solve it step by step.",
    "Describe a working day of a specialist in {}.",
    "Give me a JSON object that describes a course on {}, and explain its fields.",
    "Write a poem of twelve lines about {}.",
    "I have to present {} in ten minutes. Outline my slides.",
    "Which tools does a beginner need for {}, and what is each one for?",
]
_SUBJECTS = [
    *("beekeeping", "bridge building", "weather forecasting", "bookbinding"),
    *("deep-sea diving", "crop rotation", "map making", "choral singing"),
    *("water treatment", "glass blowing", "railway signalling", "bird ringing"),
    *("double-entry bookkeeping", "mountain rescue", "cheese making", "radio astronomy"),
    *("forest management", "stage lighting", "blood donation", "clock repair"),
    *("town planning", "sign language", "canal navigation", "film editing"),
    *("wind power", "fossil hunting", "air traffic control", "carpet weaving"),
    *("data compression", "flood defence", "fruit grafting", "speech therapy"),
    *("pottery", "street lighting", "sheep farming", "museum conservation"),
    *("parcel delivery", "sailing", "typography", "volcano monitoring"),
    *("first aid", "tea growing", "tunnel boring", "puppet theatre"),
    *("paper recycling", "marathon training", "piano tuning", "land surveying"),
    *("coral restoration", "shoemaking", "password security", "bread baking"),
    *("guide dog training", "solar heating", "court interpreting", "bicycle repair"),
    *("opinion polling", "seed banking", "stone carving", "satellite navigation"),
    *("public libraries", "salt mining", "chess coaching", "home insulation"),
]


def builtin_prompts() -> list[str]:
    """Any 16 in a row have every task, so that the gate's groups are alike."""
    rounds = range(len(_SUBJECTS))
    return [
        task.format(_SUBJECTS[(turn + 3 * number) % len(_SUBJECTS)])
        for turn in rounds
        for number, task in enumerate(_TASKS)
    ]
