# Nodes: tainted edge:NoSchedule. Only Services in the ingress namespace may put a load balancer there.
guards:
  - name: edge-nodes
    taint: {key: edge}
    allow: [{namespaces: [ingress]}]
