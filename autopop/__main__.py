from autopop.cli import main

main()
