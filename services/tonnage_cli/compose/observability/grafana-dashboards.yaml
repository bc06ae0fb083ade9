apiVersion: 1
providers:
  - {name: tonnage, type: file, options: {path: /etc/tonnage/dashboards}}
