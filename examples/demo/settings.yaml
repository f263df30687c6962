rules:
  - name: ml-on-gpu
    match: {namespaces: [ml-*], resources: [nvidia.com/gpu]}
    tolerations: [{key: gpu, operator: Exists, effect: NoSchedule}]
    nodeSelector: {pool: gpu}
guards:
  - name: gpu-nodes
    taint: {key: gpu}
    allow: [{namespaces: [kube-system]}]
