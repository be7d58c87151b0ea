from leakgauge.cli import app

app(prog_name="leakgauge")
