"""Stays connected to the broker, and sends the outbox and the backlog over it."""

import asyncio
import contextlib
import logging
import random
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from gemmscope.model.errors import RunError
from gemmscope.mqtt import payloads
from gemmscope.mqtt.backlog import Backlog
from gemmscope.store.ledger import Ledger

log = logging.getLogger(__name__)

_TIMEOUT_S = 5.0
_GOODBYE_S = 2.0
_REFUSED_RETRY_S = 300.0
_KEEPALIVE_S = 15
_FIRST_RETRY_S, _LAST_RETRY_S = 0.25, 30.0
_MAX_PACKET_BYTES = 2**20  # the broker does not send us larger packets
_MAX_INCOMING = 32
_MESSAGES_A_TURN = 100


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None


OnJob = Callable[[bytes, bool], None]  # takes the payload, and whether it was retained


class _Client(aiomqtt.Client):
    # aiomqtt leaves the socket open when the broker does not answer, and ignores a refusal in an acknowledgement.
    refusal: str | None = None

    def _on_publish(self, client, userdata, mid, reason_code, properties) -> None:  # type: ignore[no-untyped-def]
        if reason_code.is_failure:
            self.refusal = str(reason_code)
        super()._on_publish(client, userdata, mid, reason_code, properties)

    def _on_socket_register_write(self, client, userdata, sock) -> None:  # type: ignore[no-untyped-def]
        # aiomqtt registers the descriptor one loop iteration later, when it may be closed or reused by another socket.
        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:  # end the session with this error
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def register() -> None:
            if sock.fileno() >= 0:
                self._loop.add_writer(sock.fileno(), write)

        self._loop.call_soon_threadsafe(register)

    def divert(self, topic: str, on_message: OnJob) -> None:
        # Bypass aiomqtt's own queue, which acknowledges messages and then discards them when it is full.
        self._client.message_callback_add(
            topic, lambda _, __, x: on_message(bytes(x.payload), x.retain) if x.payload else None
        )

    async def deliver(self, topic: str, payload: bytes, retain: bool = False) -> str | None:
        """Publish, and return why the broker refused it, if it did."""
        self.refusal = None
        await self.publish(topic, payload, qos=1, retain=retain)
        return self.refusal and f"it refused {topic}: {self.refusal}"

    def abandon(self) -> None:
        self._client._sock_close()
        if self._disconnected.done() and not self._disconnected.cancelled():
            self._disconnected.exception()  # marks the exception as retrieved, so that asyncio does not log it


class Link:
    def __init__(
        self, broker: Broker, node: str, facts: Mapping[str, Any], backlog: Backlog, outbox: Ledger, on_job: OnJob
    ) -> None:
        self._broker, self._node, self._backlog, self._outbox, self._on_job = broker, node, backlog, outbox, on_job
        self._root = payloads.root(node)
        self._facts, self._said = facts, b""
        self._retry_s = _FIRST_RETRY_S
        self.connected = False
        self.error: str | None = None

    def describe(self, facts: Mapping[str, Any]) -> None:
        """Set the fields that the status message carries besides the state."""
        if facts != self._facts:
            self._facts = facts
            self._backlog.ready.set()

    def _status(self, online: bool) -> bytes:
        return payloads.status(online, self._facts)

    async def run(self) -> None:
        while True:
            client = self._client()
            try:
                await self._session(client)
            except* (aiomqtt.MqttError, RunError, OSError) as errors:
                message = f"MQTT broker {self._broker.host}:{self._broker.port}: {errors.exceptions[0]}"
                if message != self.error:
                    log.warning("%s. Trying again.", message)
                self.error = message
            finally:
                self.connected = False
                client.abandon()
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # an error during the disconnect replaced the cancellation
            # With jitter, so that a fleet does not return to its broker all at once.
            await asyncio.sleep(self._retry_s * random.uniform(0.5, 1))
            self._retry_s = min(2 * self._retry_s, _LAST_RETRY_S)

    async def emptied(self) -> None:
        """Wait briefly for pending messages to be sent before shutdown. The outbox is also kept for the next start."""
        with contextlib.suppress(TimeoutError, RunError):
            async with asyncio.timeout(_GOODBYE_S):
                while self.connected and (self._backlog.next() or await self._outbox.next_unsent()):  # noqa: ASYNC110
                    await asyncio.sleep(0.02)

    def _client(self) -> _Client:
        broker, limits = self._broker, Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        limits.MaximumPacketSize = _MAX_PACKET_BYTES
        return _Client(
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            identifier=f"gemmscope-{self._node}",
            protocol=aiomqtt.ProtocolVersion.V5,
            properties=limits,
            will=aiomqtt.Will(f"{self._root}/status", self._status(online=False), qos=1, retain=True),
            keepalive=_KEEPALIVE_S,
            timeout=_TIMEOUT_S,
            max_queued_incoming_messages=_MAX_INCOMING,
        )

    async def _session(self, client: _Client) -> None:
        status = f"{self._root}/status"
        async with client:
            client.divert(f"{self._root}/jobs", self._on_job)  # an empty message only clears a retained job
            # Without retainAsPublished, a retained job that arrives while we are connected would look fresh.
            await client.subscribe(f"{self._root}/jobs", options=SubscribeOptions(qos=1, retainAsPublished=True))
            await self._greet(client)  # only after subscribing, because a job may follow at once
            await client.subscribe(status, qos=1)
            log.info("Connected to the MQTT broker %s:%s.", self._broker.host, self._broker.port)
            self.connected, self.error = True, None
            tasks = [asyncio.create_task(work(client), name=work.__name__) for work in (self._send, self._receive)]
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                # A clean disconnect sends no last will, so publish the offline status ourselves.
                with contextlib.suppress(aiomqtt.MqttError):
                    await client.publish(status, self._status(online=False), qos=1, retain=True, timeout=1)

    async def _greet(self, client: _Client) -> None:
        self._said = self._status(online=True)
        if refusal := await client.deliver(f"{self._root}/status", self._said, retain=True):
            raise aiomqtt.MqttError(refusal)

    async def _deliver(self, client: _Client, topic: str, payload: bytes) -> bool:
        if refusal := await client.deliver(f"{self._root}/{topic}", payload):
            if not self.error:
                log.error("MQTT broker: %s. Check its ACLs.", refusal)
            self.error = f"MQTT broker: {refusal}"
        return not refusal

    async def _send(self, client: _Client) -> None:
        backlog, refused, retry_s = self._backlog, 0, 0.0
        while True:
            backlog.ready.clear()
            if self._said != self._status(online=True):
                await self._greet(client)
            # Messages that the broker refuses stay at the head of the outbox, and must not hold up the rest.
            if time.monotonic() > retry_s:
                refused, retry_s, self.error = 0, time.monotonic() + _REFUSED_RETRY_S, None
            while unsent := await self._outbox.next_unsent(refused):
                if await self._deliver(client, unsent.topic, unsent.payload.encode()):
                    await self._outbox.sent(unsent.key)
                else:
                    refused += 1
            for _ in range(_MESSAGES_A_TURN):
                if not (message := backlog.next()):
                    await backlog.ready.wait()
                    break
                backlog.settled(message, await self._deliver(client, message.topic, message.payload))
                self._retry_s = _FIRST_RETRY_S

    async def _receive(self, client: _Client) -> None:
        async for message in client.messages:
            if message.payload != self._said:
                # The last will of an abandoned connection can arrive after this one's online status, so restore that.
                await client.publish(message.topic.value, self._said, qos=1, retain=True)
