# Do not edit: `make chart` writes this from tonnage_cli.manifests.kube_scheduler.
configuration:
  apiVersion: kubescheduler.config.k8s.io/v1
  kind: KubeSchedulerConfiguration
  percentageOfNodesToScore: 100
  podMaxBackoffSeconds: ${maxBackoffSeconds}
  profiles: ${profiles}
  extenders:
  - {urlPrefix: '${extenderUrl}', nodeCacheCapable: true, filterVerb: filter, preemptVerb: preempt, httpTimeout: 10s,
    prioritizeVerb: prioritize, weight: 2}
  - {urlPrefix: '${extenderUrl}', nodeCacheCapable: true, bindVerb: bind, httpTimeout: '${bindTimeout}', managedResources: '${managedResources}'}
profile:
  schedulerName: ${name}
  plugins:
    score:
      enabled:
      - {name: NodeAffinity, weight: 100}
      - {name: InterPodAffinity, weight: 100}
      - {name: PodTopologySpread, weight: 100}
      - {name: TaintToleration, weight: 150}
  pluginConfig:
  - name: PodTopologySpread
    args: {defaultingType: List}
profileWithoutPreemption:
  schedulerName: ${name}
  plugins:
    score:
      enabled:
      - {name: NodeAffinity, weight: 100}
      - {name: InterPodAffinity, weight: 100}
      - {name: PodTopologySpread, weight: 100}
      - {name: TaintToleration, weight: 150}
    multiPoint:
      disabled:
      - {name: DefaultPreemption}
  pluginConfig:
  - name: PodTopologySpread
    args: {defaultingType: List}
managedResource: {name: '${name}', ignoredByScheduler: true}
bindMarginSeconds: 10
maxBackoffSeconds: 120
maxBackoffSecondsBefore134: 3
