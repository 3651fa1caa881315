from cpdg.cli import main

main()
