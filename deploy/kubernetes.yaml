# One workspace in one unprivileged pod, served over HTTP. Copy it under another name for each workspace.
# Build the image from the Dockerfile, and make the token first:
#   kubectl create secret generic workspace-a --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: workspace-a
data:
  policy.toml: |
    version = 1
    workspace = "/workspace"
    presets = ["explore", "edit", "git"]
    file_tools = true
    commands = { shell = true, unlisted = "allow" }
    limits = { hand_off = "50s", reply = "16KiB", on_output_limit = "truncate" }
    audit = { size = "64MiB" }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: workspace-a
spec:
  serviceName: workspace-a
  replicas: 1
  selector:
    matchLabels: { app: shellfence, workspace: a }
  template:
    metadata:
      labels: { app: shellfence, workspace: a }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: shellfence
          image: registry.example.com/shellfence:0.1.0
          args: [--policy, /etc/shellfence/policy.toml, --http, "0.0.0.0:8080", --behind-tls-proxy, workspace-a.example.com]
          env:
            - name: MCP_SHELL_HTTP_TOKEN
              valueFrom:
                secretKeyRef: { name: workspace-a, key: token }
          ports:
            - { name: http, containerPort: 8080 }
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
              httpHeaders:
                - { name: Host, value: workspace-a.example.com }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            limits: { memory: 4Gi }
          volumeMounts:
            - { name: data, subPath: workspace, mountPath: /workspace }
            # The undo store, the audit log and the caches.
            - { name: data, subPath: home, mountPath: /home/agent }
            - { name: tmp, mountPath: /tmp }
            - { name: policy, mountPath: /etc/shellfence, readOnly: true }
      volumes:
        - { name: tmp, emptyDir: { sizeLimit: 2Gi } }
        - { name: policy, configMap: { name: workspace-a } }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: workspace-a
spec:
  selector: { app: shellfence, workspace: a }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
# The server has no TLS of its own.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: workspace-a
spec:
  tls:
    - { hosts: [workspace-a.example.com], secretName: workspace-a-tls }
  rules:
    - host: workspace-a.example.com
      http:
        paths:
          - path: /mcp
            pathType: Prefix
            backend:
              service: { name: workspace-a, port: { name: http } }
---
# Only the ingress controller reaches the pod, and the pod reaches nothing. Put in your controller's namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: workspace-a
spec:
  podSelector:
    matchLabels: { app: shellfence, workspace: a }
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: ingress }
      ports:
        - { port: http }
