# kubectl create secret generic coldpress --from-literal=api-key="$(openssl rand -hex 24)"
# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - models.yaml
  - deployment.yaml
  - service.yaml
  - scaling.yaml
images:
  - name: coldpress
    newName: registry.example.com/coldpress  # where you pushed the image of deploy/Dockerfile
    newTag: "0.1.0"
