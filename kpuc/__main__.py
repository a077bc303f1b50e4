from kpuc.cli.app import main

main()
