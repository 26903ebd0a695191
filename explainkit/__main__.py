from explainkit.cli import main

main()
