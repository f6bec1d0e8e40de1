from shoal.cli.main import main

main(prog_name="shoal")
