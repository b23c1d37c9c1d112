"""A controller of your own. Each worker gets an instance, and sees nothing but its own queue."""


class Backlog:
    """Contends in proportion to its backlog, up to a ceiling that keeps a crowded channel usable."""

    def __init__(self, per_packet=0.005, ceiling=0.03):
        self.per_packet = per_packet
        self.ceiling = ceiling

    def update(self, seen):
        return min(self.ceiling, self.per_packet * (1 + seen.queue_packets))
