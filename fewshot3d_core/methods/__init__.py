"""The few-shot methods behind the presets. A method never imports another."""
