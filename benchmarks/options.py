"""What every benchmark's command line has."""

import argparse

TINY = {"p": 7, "width": 8, "heads": 2, "mlp_width": 16}


def parser_for(description: str) -> argparse.ArgumentParser:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=formatter)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    return parser
