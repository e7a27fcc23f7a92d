name: shop
profile: warehouse
flags:
  send_anonymous_usage_stats: false
