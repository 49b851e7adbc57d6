apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: coldpress
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: coldpress
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          # Of two cores. A small model keeps only the one that speaks HTTP busy, so this must be under half.
          averageUtilization: 40
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 60  # compiling a new version is not load
    scaleDown:
      stabilizationWindowSeconds: 300
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: coldpress
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: coldpress
