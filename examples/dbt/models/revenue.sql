select country, sum(amount) as revenue from public.orders where status = 'paid' group by country
