from worker import cli

cli.main()
