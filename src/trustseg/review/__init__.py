"""The server through which the review page shows cases at full size, and saves decisions and corrections."""
