"""The study's figures, for its own two models on COCO val2014.

From Sadler, "Spatial Attention as an Interface for Image Captioning Models", and Sadler,
Scheffler and Schlangen, "Can Neural Image Captioning be Controlled via Forced Attention?".
"""

# Per policy: percent changed and mean WER against the self-attending, then the control caption.
SENSITIVITY = {
    "unlimited": (88.68, 0.55, 52.65, 0.54),
    "limited-3": (85.23, 0.55, 35.20, 0.55),
    "limited-6": (87.90, 0.56, 46.49, 0.55),
    "limited-9": (88.88, 0.55, 51.81, 0.54),
    "additive-1": (85.51, 0.54, 33.43, 0.51),
    "additive-2": (87.26, 0.54, 41.25, 0.53),
    "additive-3": (85.49, 0.54, 44.29, 0.52),
}

# Per policy: k@1, k@5, distinct k@1, distinct k@5.
CONTROLLABILITY = {
    "unlimited": (28.56, 58.17, 9.00, 21.39),
    "limited-3": (26.36, 50.84, 6.89, 15.24),
    "limited-6": (27.69, 52.75, 8.21, 17.86),
    "limited-9": (27.32, 52.94, 7.85, 18.03),
    "additive-1": (25.86, 52.89, 6.27, 17.23),
    "additive-2": (26.98, 52.28, 7.26, 16.70),
    "additive-3": (27.35, 53.83, 7.33, 18.69),
}

# Per policy and level: answer, question, either. The study has one control row, policy unstated.
_CONTROL = (21.12, 36.56, 49.85)
USEFULNESS = {
    ("unlimited", "word"): (26.33, 37.99, 54.77),
    ("unlimited", "phrase"): (19.79, 33.38, 46.25),
    ("unlimited", "question"): (22.08, 35.71, 49.90),
    ("unlimited", "control"): _CONTROL,
    ("limited-6", "word"): (25.51, 37.25, 53.56),
    ("limited-6", "phrase"): (20.44, 34.07, 47.20),
    ("limited-6", "question"): (21.74, 35.35, 49.35),
    ("limited-6", "control"): _CONTROL,
    ("additive-3", "word"): (26.45, 38.96, 55.20),
    ("additive-3", "phrase"): (20.69, 34.71, 47.74),
    ("additive-3", "question"): (22.47, 36.27, 50.32),
    ("additive-3", "control"): _CONTROL,
    ("self-attending", "none"): (23.90, 39.65, 53.50),
}
