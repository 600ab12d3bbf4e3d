"""The demo model, the scoreboard and checks on published weights."""
