"""Model-written training prompts: every form crossed with every subject of its kind."""

import random

SUBJECTS = """photosynthesis, gravity, black holes, volcanoes, earthquakes, the water cycle, DNA,
evolution, vaccines, the immune system, electricity, magnets, solar power, wind energy, recycling,
climate change, ocean currents, coral reefs, rainforests, deserts, bees, whales, dinosaurs, dogs,
cats, birds, the Moon, Mars, the solar system, atoms, chemical reactions, sound waves, the brain,
sleep, nutrition, exercise, meditation, stress, friendship, kindness, leadership, teamwork,
creativity, memory, the Roman Empire, ancient Egypt, the Renaissance, the French Revolution,
World War II, the Industrial Revolution, the Cold War, democracy, human rights, taxes, inflation,
banks, the stock market, supply and demand, advertising, small businesses, remote work,
social media, the internet, computers, machine learning, neural networks, databases,
cloud computing, cybersecurity, smartphones, robots, electric cars, trains, airplanes, bridges,
cities, farming, coffee, tea, chocolate, pizza, bread, jazz, classical music, painting,
photography, movies, poetry, Shakespeare, libraries, museums, football, basketball, chess,
video games, yoga, swimming, camping, gardening, Japan, India, Brazil, Canada, France, Italy,
Australia, New York, London, the Amazon river, Mount Everest, algebra, geometry, probability,
prime numbers, philosophy, ethics, psychology, language, education, medicine, winter, summer,
the sea, the night sky, family, time, money, happiness, Albert Einstein, Marie Curie"""
SUBJECT_FORMS = """Explain {} in simple terms.
Tell me about {}.
What should everyone know about {}?
Why do people care about {}?
Give me five facts about {}.
Write a short paragraph about {}.
Write a short story about {}.
Write a poem about {}.
Summarize the history of {}.
What are the pros and cons of {}?
Can you describe {} to a child?
What are some common myths about {}?
I have to give a talk on {}. What should I say?
Write an introduction for an essay on {}.
What is the impact of {} on daily life?
Suggest three questions for a quiz on {}.
What is the future of {}?
What is meant by {}?"""

GOALS = """learn a new language, save money, cook rice, bake a cake, make pancakes, make soup,
sleep better, lose weight, run a marathon, study for an exam, write a resume, find a job,
prepare for an interview, ask for a raise, start a business, plan a trip, pack for a holiday,
make new friends, speak in public, manage my time, clean my kitchen, grow tomatoes, train a puppy,
fix a flat tire, buy a house, choose a laptop, learn to code, play the guitar, write a novel,
take better photos, reduce waste, keep my data safe, organize a party, apologize to a friend,
stay motivated, read more books, build a website, move to a new city, eat healthy, lead a meeting"""
GOAL_FORMS = """How do I {}?
What is the best way to {}?
Give me some tips to {}.
I want to {}. Where should I start?
List the steps needed to {}.
What mistakes should I avoid when I try to {}?
Write an email to a friend who wants to {}.
Write a letter asking a colleague to help me {}.
Make a weekly plan to help me {}."""

PROGRAMS = """reverses a string, sorts a list, finds the largest number in a list,
checks whether a number is prime, computes a factorial, counts the words in a sentence,
removes duplicates from a list, reads a file line by line, merges two dictionaries,
does a binary search, adds two numbers, computes an average, checks for a palindrome,
converts Celsius to Fahrenheit, flattens a nested list, counts vowels, sums the even numbers,
finds the greatest common divisor, transposes a matrix, validates an email address"""
PROGRAM_FORMS = """Write a Python function that {}.
Write a JavaScript function that {}.
Show me code that {}, and explain it.
How would you write a program that {}?"""

SUMS = """What is {} plus {}? Explain your steps.
A shop has {} apples and sells {}. How many are left?
A car drives {} miles an hour for {} hours. How far does it go?
Solve for x: x + {1} = {0}."""

# First words, each one token, of the questions that the target asks itself.
_OPENERS = """What What What What How How How Why Why Who When Where Which Is Are Do Does Can
Could Should Write Write Explain Describe Tell Give List Create Suggest Provide Name Discuss Help
Please"""
OPENERS = _OPENERS.split()


def _cross(forms: str, fillers: str) -> list[str]:
    items = [" ".join(item.split()) for item in fillers.split(",")]
    return [form.format(item) for form in forms.splitlines() for item in items]


def training_prompts() -> list[str]:
    rng = random.Random(0)
    sums = [
        form.format(rng.randint(20, 90), rng.randint(2, 19))
        for form in SUMS.splitlines()
        for _ in range(15)
    ]
    prompts = _cross(SUBJECT_FORMS, SUBJECTS) + sums
    # The rarer kinds appear twice. Answers are sampled, so the two copies differ.
    prompts += 2 * (_cross(GOAL_FORMS, GOALS) + _cross(PROGRAM_FORMS, PROGRAMS))
    rng.shuffle(prompts)
    return prompts
