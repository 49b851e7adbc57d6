from ._cli.main import main

main(prog_name="coldpress")
