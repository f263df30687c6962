# Nodes: labelled capacity=spot, tainted spot:NoSchedule. Jobs prefer them, and leave a lost node after 30 s.
rules:
  - name: jobs-on-spot
    match: {ownerKinds: [Job]}
    exclude: {podSelector: {matchLabels: {interruptible: "false"}}}
    tolerations:
      - {key: spot, operator: Exists, effect: NoSchedule}
      - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
    affinity:
      nodeAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference: {matchExpressions: [{key: capacity, operator: In, values: [spot]}]}
