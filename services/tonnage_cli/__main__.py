from tonnage_cli.entry import main

main()
