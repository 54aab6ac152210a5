"""Runs Home Assistant's core with its MQTT integration, and nothing that reaches the network.

Its arguments are a folder and the broker's port. It prints each change of an entity's state, and
turns on each switch whose name is given on a line of its input.
"""

import asyncio
import logging
import sys

from homeassistant import bootstrap, config_entries, core, loader


async def main(folder, port):
    open(f"{folder}/configuration.yaml", "w").close()
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    # The integration needs these only for its pages in the browser.
    hass.config.components.update(["http", "file_upload"])

    def show(event):
        if state := event.data["new_state"]:
            print(f"{state.entity_id}={state.state}", flush=True)

    hass.bus.async_listen("state_changed", show)
    await hass.async_start()
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    login = {"broker": "127.0.0.1", "port": port, "username": "home", "password": "home"}
    result = await hass.config_entries.flow.async_configure(flow["flow_id"], login)
    assert result["type"] == "create_entry", result
    while line := await hass.async_add_executor_job(sys.stdin.readline):
        await hass.services.async_call("switch", "turn_on", {"entity_id": line.strip()})


logging.basicConfig(level=logging.WARNING)
# Cameras and images cannot be set up without those pages.
logging.getLogger("homeassistant.setup").setLevel(logging.CRITICAL)
asyncio.run(main(sys.argv[1], int(sys.argv[2])))
