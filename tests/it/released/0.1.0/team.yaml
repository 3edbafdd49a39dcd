allow: [team.example]
