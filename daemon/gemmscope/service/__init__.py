"""The daemon: sensors, queue, control socket, MQTT and metrics."""
