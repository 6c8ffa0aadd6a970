from skillkit.cli import main

main(prog_name="skillkit")
