from otel_gap.cli.main import main

main()
