"""Support code for the demo, the player, the benchmarks and the tests."""
