"""Score a model on the test splits, at the labels' own resolution."""

from common import evaluated, listed, parser

CONSEP_CLASSES = {"1": "other", "2": "inflammatory", "3": "epithelial", "4": "stromal"}
SETS = {
    "monuseg": (0.25, {}),
    "consep": (0.25, {"classes": CONSEP_CLASSES}),
    "cpm17": (0.25, {}),
    "cpm17-objects": (0.25, {"protocol": "objects"}),
    "brca-m2c": (0.5, {"protocol": "points", "classes": {"lymphocyte": "inflammatory"}}),
    "glas": (0.62, {"protocol": "layers", "classes": {"unclassified": "gland"}}),
    "skin-layers": (
        0.4,
        {
            "protocol": "layers",
            "classes": {
                "#e0e0e0": "keratin",
                "#7030a0": "epidermis",
                "#ffacff": "junction",
                "#beff00": "dermis",
            },
        },
    ),
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--model", default="nuclei")
    arguments.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS)[:5])
    arguments.add_argument("--accurate", action="store_true")
    options = arguments.parse_args()
    flags = ["--accurate"] * options.accurate
    for name in options.sets:
        mpp, settings = SETS[name]
        split = options.data / name.removesuffix("-objects") / "test"
        scores = evaluated(split, options.model, mpp, *flags, **settings)
        print(f"{name} test: {listed(scores.summary)}")


if __name__ == "__main__":
    main()
