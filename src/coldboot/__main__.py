from coldboot.cli import main

main()
