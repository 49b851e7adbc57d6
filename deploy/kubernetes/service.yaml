apiVersion: v1
kind: Service
metadata:
  name: coldpress
  labels:
    app.kubernetes.io/name: coldpress
spec:
  selector:
    app.kubernetes.io/name: coldpress
  ports:
    - name: http
      port: 8000
      targetPort: http
      appProtocol: http
    - name: grpc  # a Service balances connections, not calls; a gRPC client stays with one replica
      port: 8001
      targetPort: grpc
      appProtocol: kubernetes.io/h2c
