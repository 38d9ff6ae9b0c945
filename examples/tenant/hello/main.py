def main() -> str:
    return "Hello, world!\n"
