"""`python -m otel_gap.agent`: the doctor, for where only the agent is installed."""

from otel_gap.agent.doctor import main

main()
