"""Seeded manifests of nodes, volumes and pods, which together meet each of kube-scheduler's hard rules."""

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
NIC, IGNORED = "example.com/nic", "example.com/ignored"
APPS, TEAMS, ZONES = "abc", ("red", "blue"), "xyz"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CLAIMS = "near", "zonal", "old-zonal", "anywhere", "exclusive", "unbound", "absent"
# That of the RuntimeClass "heavy".
OVERHEAD = {"cpu": "1250m", "memory": "1Gi"}


class Dice:
    """Makes the manifests of one cluster, whose nodes and namespaces have these names."""

    def __init__(self, random, nodes, namespaces):
        self.random, self.nodes, self.namespaces = random, nodes, namespaces

    def pick(self, *choices):
        return self.random.choice(choices)

    def maybe(self, chance, **fields):
        return fields if self.random.random() < chance else {}

    def some(self, chance, make, most=1):
        return [make() for _ in range(self.random.randint(1, most))] if self.random.random() < chance else []

    def namespace(self, name):
        return {"metadata": {"name": name, "labels": self.maybe(0.8, team=self.pick(*TEAMS))}}

    def node(self, name):
        labels = {HOST: name} | self.maybe(0.85, **{ZONE: self.pick(*ZONES)})
        labels |= self.maybe(0.8, rack=self.pick(*"1234")) | self.maybe(0.1, **{OLD_ZONE: self.pick(*ZONES)})
        effect = self.pick("NoSchedule", "NoExecute", "PreferNoSchedule")
        taints = [{"key": "team", "value": self.pick(*TEAMS), "effect": effect}]
        room = {
            "cpu": self.pick("4", "7500m", "16"),
            "memory": self.pick("8Gi", "20G", "64Gi"),
            "pods": self.pick("2", "4", "20", "20"),
            "ephemeral-storage": self.pick("1Gi", "100G"),
        }
        room |= self.maybe(0.6, **{NIC: self.pick("1", "3")}) | self.maybe(0.5, **{"hugepages-2Mi": "8Mi"})
        return {
            "metadata": {"name": name, "labels": labels},
            "spec": self.maybe(0.25, taints=taints) | self.maybe(0.1, unschedulable=True),
            "status": {"allocatable": room, "capacity": room},
        }

    def storage(self, namespace):
        """Each claim of a namespace but `absent`, with its volume or None."""
        for name in CLAIMS[:-1]:
            size, volume_name = {"storage": "1Gi"}, f"{namespace}-{name}"
            modes = {"accessModes": ["ReadWriteOncePod" if name == "exclusive" else "ReadWriteMany"]}
            meta = {"name": name, "namespace": namespace}
            claim = {"metadata": meta, "spec": modes | {"resources": {"requests": size}}}
            if name == "unbound":
                claim["spec"]["storageClassName"] = "no-such-class"
                yield claim, None
                continue
            meta["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            claim["spec"]["volumeName"] = volume_name
            zones = "__".join(self.random.sample(ZONES, self.pick(1, 2)))
            labels = {"zonal": {ZONE: zones}, "old-zonal": {OLD_ZONE: zones}}.get(name, {})
            spec = modes | {"capacity": size, "csi": {"driver": "example.com", "volumeHandle": volume_name}}
            spec["claimRef"] = {"namespace": namespace, "name": name}
            if name == "near":
                spec["nodeAffinity"] = {"required": self.node_selector()}
            yield claim, {"metadata": {"name": volume_name, "labels": labels}, "spec": spec}

    def pod(self, name):
        """A pod that has no node."""
        affinity = self.maybe(0.2, nodeAffinity={REQUIRED: self.node_selector()})
        affinity |= self.maybe(0.2, podAffinity={REQUIRED: self.some(1, self.term, 2)})
        affinity |= self.maybe(0.2, podAntiAffinity={REQUIRED: self.some(1, self.term, 2)})
        keys = self.random.sample((HOST, ZONE, "rack"), self.pick(0, 0, 0, 0, 1, 1, 2))
        claims = set(self.some(0.2, lambda: self.pick(*CLAIMS, *CLAIMS[:3]), 2))
        spec = {
            "containers": [self.container(f"app-{number}") for number in range(self.pick(1, 1, 2))],
            "initContainers": [
                self.container(f"init-{number}") | self.maybe(0.5, restartPolicy="Always")
                for number in range(self.pick(0, 0, 0, 1, 2))
            ],
            "affinity": affinity,
            "tolerations": self.some(0.5, self.toleration, 2),
            "topologySpreadConstraints": list(map(self.spread, keys)),
            "volumes": [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in sorted(claims)],
        }
        spec |= self.maybe(0.1, nodeSelector={ZONE: self.pick(*ZONES)}) | self.maybe(0.05, hostNetwork=True)
        spec |= self.maybe(0.15, runtimeClassName="heavy", overhead=OVERHEAD)
        spec |= self.maybe(0.1, resources={self.pick("requests", "limits"): {"cpu": self.pick("7", "12")}})
        self._give_ports(spec)
        labels = self.maybe(0.9, app=self.pick(*APPS)) | self.maybe(0.7, run=self.pick(*"12"))
        meta = {"name": name, "namespace": self.pick(*self.namespaces), "labels": labels}
        return {"metadata": meta, "spec": spec}

    def resident(self, name):
        """A pod on a node. Its anti-affinity is narrow, or few nodes would be left for any other."""
        pod, term = self.pod(name), self.term() | {"topologyKey": self.pick(HOST, HOST, "rack")}
        pod["spec"] |= {
            "nodeName": self.pick(*self.nodes),
            "affinity": self.maybe(0.2, podAntiAffinity={REQUIRED: [term]}),
            "tolerations": [{"operator": "Exists"}],
        }
        return pod

    def container(self, name):
        limits = self.maybe(0.7, cpu=self.pick("100m", "500m", "1500m"))
        limits |= self.maybe(0.1, **{NIC: "1"}) | self.maybe(0.1, **{IGNORED: "1"})
        limits |= self.maybe(0.05, **{"hugepages-2Mi": "6Mi", "memory": "4Gi"})
        requests = self.maybe(0.5, memory=self.pick("1Gi", "3G"))
        requests |= self.maybe(0.1, **{"ephemeral-storage": "600Mi"})
        return {"name": name, "image": "none", "resources": {"limits": limits, "requests": requests}}

    def _give_ports(self, spec):
        for container, number in zip(spec["containers"] + spec["initContainers"], (80, 81), strict=False):
            port = {"containerPort": number, "protocol": self.pick("TCP", "TCP", "UDP")}
            port |= self.maybe(0.8, hostPort=number) | self.maybe(0.4, hostIP=f"127.0.0.{self.pick(2, 3)}")
            container |= self.maybe(0.25, ports=[port])

    def node_selector(self):
        def expression():
            zones = self.random.sample(ZONES, 2)
            return self.pick(
                {"key": ZONE, "operator": self.pick("In", "NotIn"), "values": zones},
                {"key": "rack", "operator": self.pick("Gt", "Lt"), "values": [self.pick(*"23")]},
                {"key": "rack", "operator": self.pick("Exists", "DoesNotExist")},
            )

        def term():
            operator, name = self.pick("In", "NotIn"), self.pick(*self.nodes)
            fields = [{"key": "metadata.name", "operator": operator, "values": [name]}]
            return self.maybe(0.9, matchExpressions=self.some(1, expression, 2)) | self.maybe(
                0.2, matchFields=fields
            )

        return {"nodeSelectorTerms": self.some(1, term, 2)}

    def toleration(self):
        return self.pick(
            {"operator": "Exists"},
            {"key": "team", "value": self.pick(*TEAMS)},
            {"key": "team", "operator": "Exists", "effect": self.pick("NoSchedule", "NoExecute")},
            {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
        )

    def selector(self, key, values):
        listed = {"key": key, "operator": self.pick("In", "NotIn"), "values": self.random.sample(values, 2)}
        exists = {"key": key, "operator": self.pick("Exists", "DoesNotExist")}
        equal = {"matchLabels": {key: self.pick(*values)}}
        return self.pick(equal, equal, equal, {"matchExpressions": [self.pick(listed, listed, exists)]}, {})

    def term(self):
        term = {"topologyKey": self.pick(HOST, ZONE, "rack")}
        term |= self.maybe(0.95, labelSelector=self.selector("app", APPS))
        if "labelSelector" in term:
            term |= self.maybe(0.3, **{self.pick("matchLabelKeys", "mismatchLabelKeys"): ["run"]})
        term |= self.maybe(0.2, namespaces=self.random.sample(self.namespaces, self.pick(1, 2)))
        return term | self.maybe(0.3, namespaceSelector=self.selector("team", TEAMS))

    def spread(self, key):
        spread = {
            "topologyKey": key,
            "maxSkew": self.pick(1, 1, 2),
            "whenUnsatisfiable": self.pick(*["DoNotSchedule"] * 5, "ScheduleAnyway"),
        }
        spread |= self.maybe(0.95, labelSelector=self.selector("app", APPS))
        if "labelSelector" in spread:
            spread |= self.maybe(0.3, matchLabelKeys=["run"])
        if spread["whenUnsatisfiable"] == "DoNotSchedule":
            spread |= self.maybe(0.3, minDomains=self.pick(2, 3, 4))
        spread |= self.maybe(0.5, nodeAffinityPolicy=self.pick("Honor", "Ignore"))
        return spread | self.maybe(0.5, nodeTaintsPolicy=self.pick("Honor", "Ignore"))
