from popout.cli import main

main()
