"""Request and response between two paho-mqtt clients of MQTT 5, at QoS 2.

Usage: paho_client.py PORT SITE. Prints what the asker gets back, as JSON.
"""

import json
import sys
from pathlib import Path
from queue import Queue

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

PATIENCE_S = 120


def properties(**values: object) -> Properties:
    made = Properties(PacketTypes.PUBLISH)
    for name, value in values.items():
        setattr(made, name, value)
    return made


class Peer:
    """A client that has subscribed to one filter."""

    def __init__(self, port: int, site: Path, identity: str, topics: str) -> None:
        self.messages: Queue[MQTTMessage] = Queue()
        granted: Queue[object] = Queue()
        self.client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        self.client.on_subscribe = lambda *arguments: granted.put(arguments[3][0].value)
        self.client.on_message = lambda *arguments: self.messages.put(arguments[2])
        own = site / "clients" / identity
        self.client.tls_set(f"{site}/ca.crt", f"{own}.crt", f"{own}.key")
        self.client.connect("127.0.0.1", port)
        self.client.subscribe(topics, qos=2)
        self.client.loop_start()
        assert granted.get(timeout=PATIENCE_S) == 2

    def receive(self) -> tuple[MQTTMessage, dict[str, object]]:
        message = self.messages.get(timeout=PATIENCE_S)
        assert message.properties
        return message, message.properties.json()


def main() -> None:
    port, site = int(sys.argv[1]), Path(sys.argv[2])
    service = Peer(port, site, "backend", "$share/service/devices/+/ask")
    asker = Peer(port, site, "oven", "devices/oven/answer")
    question = properties(
        ResponseTopic="devices/oven/answer",
        CorrelationData=b"\x00\xff",
        UserProperty=[("unit", "C"), ("unit", "K")],
    )
    asker.client.publish("devices/oven/ask", "how hot", 2, properties=question)

    request, given = service.receive()
    answer = properties(
        CorrelationData=bytes.fromhex(str(given["CorrelationData"])),
        UserProperty=given["UserProperty"],
    )
    topic = str(given["ResponseTopic"])
    service.client.publish(topic, request.payload.upper(), 2, properties=answer)

    response, given = asker.receive()
    given.pop("TopicAlias", None)
    print(json.dumps({"payload": response.payload.decode(), "qos": response.qos, **given}))


if __name__ == "__main__":
    main()
