# A mixed fleet for the local stack: tonnage up --fleet docs/examples/fleet.yaml
# This is not a manifest. Its fields are in docs/tasks/run-locally.md.

# Training nodes under two leaf switches, with eight cards each.
- {model: H100, nodes: 2, leaf: leaf-a}
- {model: H100, nodes: 2, leaf: leaf-b}

# A rack whose nodes share an NVLink domain.
- {model: GB200, nodes: 2, leaf: leaf-c, nvlinkDomain: rack-1}

# A model that is not built in needs the memory of a card.
- {model: RTX A6000, memory: 48Gi, cards: 2, name: inference}

# A node without cards, for launchers and Ray heads.
- {cards: 0, cpu: 32, nodeMemory: 128Gi}
