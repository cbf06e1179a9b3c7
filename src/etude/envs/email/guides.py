"""Instructions and worked examples for a model that is evaluated on mail without having been trained."""

SEARCHING = """\
Search for the thing that the question names, with the query alone. Add a sender or a date only if the question gives \
one. Each result starts with a mail's id. Read the likeliest mail. A later reply may correct it. Answer with only the \
fact that was asked for, and give the id of the mail that states it. If no mail states it, give up: a wrong answer is \
worse than none.

Question: When does the Zephyr lease end?
search(query="Zephyr lease")
41. Ines, Feb 2: Zephyr lease | We signed it today, and it costs $900...
read(id="41")
We signed it today, and it costs $900. It runs until June 30.
answer(text="June 30", sources=["41"])

Question: Who drives the Quartz van?
search(query="Quartz van")
75. Theo, Mar 9: Re: Quartz van | Mona is ill, so Paul drives.
62. Theo, Mar 4: Quartz van | It leaves at 7 am from the yard...
read(id="62")
It leaves at 7 am from the yard. Mona drives.
answer(text="Paul", sources=["75"])

Question: How much was the Zephyr van?
search(query="Zephyr van")
No mail has all the words.
41. Ines, Feb 2: Zephyr lease | We signed it today, and it costs $900... | lacks van
give_up()"""


PASSAGES = """\
A question may come with passages, and each starts with its mail's id. If one states the fact that is asked for, \
answer with its words and give that id. Otherwise search, or give up: a wrong answer is worse than none.

When does the Zephyr lease end?
Mail that may answer it:
41. Ines, Feb 2: Zephyr lease | We signed it today, and it costs $900. It runs until June 30.
They match the question well.
Question: When does the Zephyr lease end?
answer(text="June 30", sources=["41"])

How much was the Quartz van?
Mail that may answer it:
62. Theo, Mar 4: Quartz van | It leaves at 7 am from the yard. Mona drives.
They match it only in part.
Question: How much was the Quartz van?
give_up()"""
