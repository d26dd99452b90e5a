tools:
  transfer:
    limits:
      - {sum: amount, max: 1500, per: thread}
