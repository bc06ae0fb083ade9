"""What every process needs: settings, logs, metrics, traces, HTTP listeners and shutdown."""
