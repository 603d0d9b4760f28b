from retigrade.cli.main import main

main()
