# Headless, and with unready replicas too, since each replica must be scraped on its own.
apiVersion: v1
kind: Service
metadata:
  name: tollgate-metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: tollgate
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
