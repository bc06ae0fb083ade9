"""Scans the node's cards again and again, and keeps the result for the agent's other parts."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

import structlog

from tonnage.model.devices import Card
from tonnage.runtime.agent_settings import AgentSettings
from tonnage.runtime.errors import SettingsError
from tonnage_agent.cards.scan import CardSource, Gpu, Links, Scan, cards_to_offer
from tonnage_agent.container.device_injection import DeviceInjector
from tonnage_agent.errors import ScanFailed

log = structlog.get_logger()

_NO_MEMORY = "the driver does not report its memory, so set agent.preConfiguredDeviceMemory to that in MiB"


class CardInventory:
    """The cards that the node offers, and the links between them, as of the last scan."""

    def __init__(self, source: CardSource, settings: AgentSettings, injector: DeviceInjector) -> None:
        self._source = source
        self._settings = settings
        self._injector = injector
        self._scan = Scan(())
        self._failure: str | None = None
        self._failed_scans = 0
        self._unseen_uuids = {uuid.lower() for uuid in settings.filter_devices.uuid}
        # By card, why it is not on offer.
        self._problems: dict[str, str] = {}
        self.cards: dict[str, Card] = {}
        self.links: Links = {}
        # Set at the next change, and then replaced. Take it before reading the cards.
        self.changed = asyncio.Event()

    def waiting_for(self) -> str | None:
        """Return what the agent lacks to offer a card, or None if it offers a healthy one."""
        if self._failure:
            return f"a scan of the cards: {self._failure}"
        if any(card.healthy for card in self.cards.values()):
            return None
        reasons = [f"card {card}: {problem}" for card, problem in self._problems.items()]
        return "; ".join(["a healthy card", *reasons[:1]])

    async def start(self) -> None:
        """Make the first scan. Raises `SettingsError` if it fails."""
        try:
            self._apply_scan(await self._scan_cards())
        except ScanFailed as error:
            raise SettingsError(str(error)) from error
        if self._unseen_uuids:
            log.warning("filterDevices names cards that this node lacks", cards=sorted(self._unseen_uuids))

    async def run(self) -> None:
        """Scan every `rescanSeconds` until cancelled."""
        while True:
            await asyncio.sleep(self._settings.rescan_seconds)
            await self.rescan()

    async def rescan(self) -> None:
        """Scan once. If the scan fails, every card becomes unhealthy.

        Raises `SettingsError`, which ends the agent, once no card has answered for too many scans. A
        container that has lost its devices, or outlived its driver, is mended only by a new container.
        """
        try:
            scan, self._failure = await self._scan_cards(), None
        except ScanFailed as error:
            if str(error) != self._failure:
                log.error("cannot scan the cards, so none is offered", error=str(error))
            scan, self._failure = Scan((), self.links), str(error)
        self._apply_scan(scan)
        failure = self._failure or ("no card answers" if scan.unresponsive and not scan.gpus else None)
        self._failed_scans = self._failed_scans + 1 if failure else 0
        if self._failed_scans >= self._settings.max_failed_scans:
            raise SettingsError(f"{self._failed_scans} scans in a row have failed: {failure}")

    def restore_lost_cards(self, registered: Sequence[Card]) -> None:
        """Add, as unhealthy, the cards of the node's registration that were lost before this process started.

        Such a card no longer tells its id, so only the registration can name it.
        """
        unnamed = self._scan.unresponsive - {card.index for card in self.cards.values()}
        lost = [card for card in registered if card.index in unnamed and card.id not in self.cards]
        self._apply_scan(self._scan, [card for card in lost if not self._is_filtered_out(card)])

    def _is_filtered_out(self, card: Gpu | Card) -> bool:
        filters = self._settings.filter_devices
        return card.index in filters.index or card.id.lower() in {uuid.lower() for uuid in filters.uuid}

    async def _scan_cards(self) -> Scan:
        """Return a scan without the cards that the settings filter out, and with the others ready for use."""
        scan = await self._source.scan()
        self._unseen_uuids -= {gpu.id.lower() for gpu in scan.gpus}
        if mig := [gpu.id for gpu in scan.gpus if gpu.mig and not self._is_filtered_out(gpu)]:
            raise SettingsError(
                f"MIG is enabled on {', '.join(mig)}, and this agent does not serve MIG cards; "
                "run HAMi's device plugin on this node instead, or disable MIG"
            )
        # Every card is made ready, because containers on one that is now filtered out may have to restart.
        prepared = await asyncio.to_thread(self._injector.prepare, scan.gpus)
        gpus = [
            replace(gpu, memory=gpu.memory or self._settings.pre_configured_device_memory)
            for gpu in prepared
            if not self._is_filtered_out(gpu)
        ]
        sized = [gpu for gpu in gpus if gpu.memory]
        problems = {gpu.id: _NO_MEMORY for gpu in gpus if not gpu.memory}
        problems |= {gpu.id: gpu.problem for gpu in sized if gpu.problem}
        for card, problem in problems.items() - self._problems.items():
            log.error("a card is not offered", card=card, reason=problem)
        self._problems = problems
        left_out = {gpu.id for gpu in scan.gpus} - {gpu.id for gpu in sized}
        links = {
            card: {peer: score for peer, score in peers.items() if peer not in left_out}
            for card, peers in scan.links.items()
            if card not in left_out
        }
        return Scan(sized, links, scan.unresponsive - set(self._settings.filter_devices.index))

    def _apply_scan(self, scan: Scan, restored: Sequence[Card] = ()) -> None:
        self._scan = scan
        cards = {
            card.id: card for card in cards_to_offer(scan, [*self.cards.values(), *restored], self._settings)
        }
        if (cards, scan.links) != (self.cards, self.links):
            self.cards, self.links = cards, scan.links
            log.info("cards", count=len(cards), unhealthy=[c.id for c in cards.values() if not c.healthy])
            self.changed.set()
            self.changed = asyncio.Event()
