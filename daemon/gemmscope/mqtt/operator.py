"""An operator's connection to the broker. It needs no event loop, and acknowledges only what its caller has stored."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gemmscope.model.errors import RunError
from gemmscope.mqtt.link import Broker

MAX_PACKET_BYTES = 2**22  # the broker does not send us larger packets
# Mosquitto drops what exceeds the messages in flight plus its queue: by default 20 + 1000.
_IN_FLIGHT = 65535
_KEEPALIVE_S = 15
_TIMEOUT_S, _QUIET_S, _ROLL_CALL_S = 10.0, 0.3, 10.0


class BrokerError(RunError):
    pass


class Operator:
    """An MQTT client whose messages the broker keeps for `keep_s` after the connection ends."""

    def __init__(self, broker: Broker, name: str, on_message: Callable[[str, bytes], None], keep_s: int = 0) -> None:
        self._broker, self._on_message, self._keep_s = broker, on_message, keep_s
        self._client = client = paho.Client(CallbackAPIVersion.VERSION2, name, protocol=paho.MQTTv5, manual_ack=True)
        if broker.username:
            client.username_pw_set(broker.username, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_connect = lambda _, __, ___, code, ____: self._answers.append(code)
        client.on_subscribe = lambda _, __, ___, codes, ____: self._answers.extend(codes)
        client.on_message, client.on_publish = self._heard, self._published
        self._answers: list[Any] = []
        self._unacknowledged: list[int] = []
        self._sending: dict[int, Callable[[str], None]] = {}
        self._heard_s = self._retained_s = 0.0

    def _failure(self, cause: object) -> BrokerError:
        return BrokerError(f"MQTT broker {self._broker.host}:{self._broker.port}: {cause}")

    def _heard(self, _: object, __: object, message: paho.MQTTMessage) -> None:
        self._on_message(message.topic, bytes(message.payload))
        if message.qos:
            self._unacknowledged.append(message.mid)
        self._heard_s = time.monotonic()
        self._retained_s = self._heard_s if message.retain else self._retained_s

    def _published(self, _: object, __: object, mid: int, code: Any, ___: object) -> None:
        if (on_refusal := self._sending.pop(mid, None)) and code.is_failure:
            on_refusal(str(code))

    def _await(self, answers: int) -> None:
        self._heard_s = time.monotonic()  # any message resets the timeout: the answer may queue behind a backlog
        while len(self._answers) < answers:
            status = self._client.loop(0.1)
            if refusal := next((code for code in self._answers if code.is_failure), None):
                raise self._failure(refusal)
            if status or time.monotonic() > self._heard_s + _TIMEOUT_S:
                raise self._failure("it does not answer as an MQTT 5 broker")

    def connect(self, topics: Sequence[str]) -> None:
        """Subscribe, and wait for the retained messages."""
        wishes = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        wishes.MaximumPacketSize, wishes.ReceiveMaximum = MAX_PACKET_BYTES, _IN_FLIGHT
        wishes.SessionExpiryInterval = self._keep_s
        host, port = self._broker.host, self._broker.port
        try:
            self._client.connect(host, port, _KEEPALIVE_S, clean_start=not self._keep_s, properties=wishes)
        except OSError as error:
            raise self._failure(error.strerror or error) from None
        self._await(1)
        # Subscribe one at a time, so that each acknowledgement follows the previous topic's retained messages.
        for count, topic in enumerate([*topics, "gemmscope/_/status"], 2):
            self._client.subscribe(topic, qos=1)
            self._await(count)
        self._retained_s = began_s = time.monotonic()
        while (now_s := time.monotonic()) < min(self._retained_s + _QUIET_S, began_s + _ROLL_CALL_S):
            self.listen(self._retained_s + _QUIET_S - now_s)

    def listen(self, time_s: float) -> None:
        until_s = time.monotonic() + time_s
        while (left_s := until_s - time.monotonic()) > 0:
            if self._client.loop(left_s):
                raise self._failure("the connection was lost")

    @property
    def unsent(self) -> int:
        return len(self._sending)

    def send(self, topic: str, payload: bytes, on_refusal: Callable[[str], None]) -> None:
        self._sending[self._client.publish(topic, payload, qos=1).mid] = on_refusal

    def acknowledge(self) -> None:
        for mid in self._unacknowledged:
            self._client.ack(mid, 1)
        self._unacknowledged.clear()

    def close(self, forget: bool = False) -> None:
        wishes = Properties(PacketTypes.DISCONNECT)  # type: ignore[no-untyped-call]
        wishes.SessionExpiryInterval = 0 if forget else self._keep_s
        with contextlib.suppress(OSError):
            self._client.disconnect(properties=wishes)
            if connection := self._client.socket():
                connection.close()
