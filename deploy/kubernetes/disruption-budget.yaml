apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: facevouch
  labels:
    app.kubernetes.io/name: facevouch
spec:
  maxUnavailable: 1 # draining nodes evicts one replica at a time
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: facevouch
