apiVersion: v1
kind: Service
metadata:
  name: facevouch
  labels:
    app.kubernetes.io/name: facevouch
spec:
  selector:
    app.kubernetes.io/name: facevouch
  ports:
    - name: http
      port: 80
      targetPort: http
