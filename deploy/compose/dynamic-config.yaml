# Temporal's dynamic configuration. A workflow's ID must fit a column of 255 characters.
limit.maxIDLength:
  - value: 255
frontend.enableServerVersionCheck:
  - value: false
