# Nodes: tainted gpu:NoSchedule. Only pods that ask for a GPU may take up room there.
rules:
  - name: gpu-users
    match: {resources: [nvidia.com/gpu]}
    tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]
guards:
  - name: gpu-nodes
    taint: {key: gpu, effect: NoSchedule}
    allow: [{namespaces: [kube-system, gpu-operator]}]
