from lib.money import euros


def main() -> str:
    print(f"yesterday's takings: {euros(98000)}")
    return "done\n"
